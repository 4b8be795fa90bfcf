//! `bindgen MODULE FOLDER NAME` writes a module's JavaScript bindings.

fn main() -> anyhow::Result<()> {
    let [_, module, folder, name] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: bindgen MODULE FOLDER NAME");
    };
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module)
        .out_name(name)
        .web(true)?
        .omit_default_module_path(false)
        .typescript(true)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate(folder)
}
