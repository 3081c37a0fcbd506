// What console.js uses of Idiomorph, for the type checker.
declare const Idiomorph: {
  morph(
    shown: Element,
    fresh: Element,
    options: {
      callbacks: {
        beforeNodeMorphed(shown: Node, fresh: Node): boolean;
        beforeAttributeUpdated(name: string): boolean;
      };
    },
  ): void;
};
