fn main() -> std::process::ExitCode {
    simmer_pod_factory::main(clap::Parser::parse())
}
