//! The files of the inspector and the viewer, which are built into the program.

/// Paths and contents.
pub type Files = &'static [(&'static str, &'static [u8])];

macro_rules! files {
    ($($name:literal),*; $($page:literal)?) => {
        &[
            $(($name, include_bytes!(concat!("../web/", $name))),)*
            $(("index.html", include_bytes!(concat!("../web/", $page))))?
        ]
    };
}

pub const SHARED: Files = files!("canvas.js", "colours.js", "dom.js", "frame.js", "gestures.js", "icon.svg", "map.js", "panels.js", "style.css";);
pub const INSPECTOR: Files =
    files!("api.js", "charts.js", "inspector.js", "list.js", "playback.js"; "inspector.html");
pub const VIEWER: Files = files!("motion.js", "positions.js", "viewer.js"; "viewer.html");
