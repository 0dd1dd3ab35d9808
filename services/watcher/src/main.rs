fn main() -> std::process::ExitCode {
    simmer_watcher::main(clap::Parser::parse())
}
