fn main() -> std::process::ExitCode {
    vbake::main()
}
