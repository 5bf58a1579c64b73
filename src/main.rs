mod allocator;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::purge_while_cheap();
    onceflow::main()
}
