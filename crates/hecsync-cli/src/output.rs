//! Keeps an output from destroying an input.

use std::path::Path;

use anyhow::anyhow;

use crate::failure::bad_input;

/// Fails if `output`, which `flag` names, is `input` under any name.
pub fn protect(flag: &str, output: &Path, input: Option<&Path>) -> anyhow::Result<()> {
    // Comparing opens both, which would wait on a pipe.
    let is_same = |input: &Path| {
        input.is_file()
            && output.is_file()
            && same_file::is_same_file(input, output).unwrap_or(false)
    };
    match input.is_some_and(is_same) {
        true => Err(bad_input(anyhow!(
            "{flag} would overwrite the input, {}",
            output.display()
        ))),
        false => Ok(()),
    }
}
