//! Prints the public items in a file of rustdoc's JSON, one to a line.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("name a JSON file")?;
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    // Marker traits count, as losing `Send` breaks users. Those that are not stable do not.
    let is_unstable = |line: &String| {
        ["Freeze", "UnsafeUnpin", "StructuralPartialEq"]
            .iter()
            .any(|name| line.contains(name))
    };
    for line in api
        .items()
        .map(ToString::to_string)
        .filter(|line| !is_unstable(line))
    {
        println!("{line}");
    }
    Ok(())
}
