fn main() -> std::process::ExitCode {
    paced::cli::pacectl()
}
