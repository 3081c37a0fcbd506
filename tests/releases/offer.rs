//! Lists every name in the program's public interface, one per line, from the program's own descriptions.

use std::collections::BTreeSet;

use clap::CommandFactory;
use serde_json::Value;
use unstrand::cli::Cli;

use crate::support::Folder;

pub fn names(folder: &Folder) -> BTreeSet<String> {
    let mut names = Names::default();
    names.add_command("unstrand", &Cli::command());
    let site = folder.run("schema").json(0);
    names.add_schema("site file ", &site, &site);

    let api = folder.run("openapi").json(0);
    for (path, methods) in entries(&api["paths"]) {
        for (method, route) in entries(methods) {
            let name = format!("route {method} {path}");
            names.lines.insert(format!("{name} needs {}", route["security"][0]["token"][0]));
            names.lines.extend(
                items(&route["parameters"]).map(|parameter| format!("{name} ?{}", parameter["name"])),
            );
            for (part, body) in [("takes", &route["requestBody"]), ("gives", &route["responses"]["200"])] {
                names.add_schema(
                    &format!("{name} {part} "),
                    &body["content"]["application/json"]["schema"],
                    &api,
                );
            }
        }
    }
    // The definitions give the types, and the reference says which entity has which property.
    let definitions = folder.run("policy reference --definitions").stdout;
    names.lines.extend(
        definitions.lines().filter(|line| line.starts_with("fn ")).map(|line| format!("rhai {line}")),
    );
    for section in folder.run("policy reference").stdout.split("\n## ") {
        let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
        names.lines.extend(rows.map(|row| format!("rhai {}: `{row}", section.lines().next().unwrap())));
    }
    names.lines.extend(unstrand_sim::scenario::BUILT_IN.map(|(name, _)| format!("scenario {name}")));
    names.lines
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[derive(Default)]
struct Names {
    lines: BTreeSet<String>,
    /// The `$ref`s currently being expanded. They are tracked because a type may be recursive.
    open: Vec<String>,
}

impl Names {
    fn add_command(&mut self, name: &str, command: &clap::Command) {
        self.lines.insert(format!("command {name}"));
        for argument in command.get_arguments() {
            let flags = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
            self.lines.extend(flags.map(|flag| format!("command {name} --{flag}")));
        }
        command
            .get_subcommands()
            .for_each(|inner| self.add_command(&format!("{name} {}", inner.get_name()), inner));
    }

    /// Lists a schema's fields by path rather than by type name, so that Rust types can be renamed.
    fn add_schema(&mut self, path: &str, schema: &Value, root: &Value) {
        if let Some(reference) = schema["$ref"].as_str().filter(|&to| self.open.iter().all(|open| open != to))
        {
            self.open.push(reference.into());
            self.add_schema(path, root.pointer(&reference[1..]).unwrap(), root);
            self.open.pop();
        }
        let types = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        self.lines.extend(types.filter(|&name| name != "null").map(|name| format!("{path}: {name}")));
        let words = items(&schema["enum"]).chain([&schema["const"]]).filter_map(Value::as_str);
        self.lines.extend(words.map(|word| format!("{path} = {word}")));

        let kind = schema["if"]["properties"]["kind"]["const"]
            .as_str()
            .or(schema["properties"]["kind"]["const"].as_str());
        let path = kind.map_or(path.into(), |kind| format!("{path}({kind})"));
        let keys = entries(&schema["properties"]).map(|(key, inner)| (format!(".{key}"), inner));
        let inner = [("[]", "items"), (".*", "additionalProperties"), ("", "then")]
            .map(|(step, key)| (step.into(), &schema[key]));
        let choices = ["allOf", "anyOf", "oneOf"]
            .into_iter()
            .flat_map(|key| items(&schema[key]))
            .map(|choice| (String::new(), choice));
        for (step, schema) in keys.chain(inner).chain(choices).filter(|(_, schema)| schema.is_object()) {
            self.add_schema(&format!("{path}{step}"), schema, root);
        }
    }
}
