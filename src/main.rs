fn main() -> std::process::ExitCode {
    faraday::cli::main().into()
}
