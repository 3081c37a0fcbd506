fn main() -> std::process::ExitCode {
    unstrand::main()
}
