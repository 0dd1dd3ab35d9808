fn main() -> std::process::ExitCode {
    simmer_pool_manager::main(clap::Parser::parse())
}
