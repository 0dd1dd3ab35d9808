fn main() -> std::process::ExitCode {
    simmer_migration::main(clap::Parser::parse())
}
