fn main() -> std::process::ExitCode {
    simmer_label_patcher::main(clap::Parser::parse())
}
