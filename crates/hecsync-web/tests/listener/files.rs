//! What the TCP port serves.

use hecsync_web::WebSettings;

use crate::support::*;

#[test]
fn files_are_found_as_browsers_name_them_and_the_offer_has_the_public_port() {
    let settings = WebSettings::default()
        .file("/index.html", b"top")
        .file("my maps/é.png", b"map");
    let (listener, _server) = listen(settings.public_port(443)).unwrap();
    for (path, wanted) in [
        ("/?a=b", ["text/html", "top"]),
        ("/my%20maps/%C3%A9.png", ["image/png", "map"]),
        ("/my%20maps/", ["HTTP/1.1 404", "Not Found"]),
        ("/hecsync/offer", ["application/json", r#""port":443,"#]),
    ] {
        let response = ask(
            listener.local_addr(),
            &format!("GET {path}"),
            "Host: localhost",
        );
        assert!(
            wanted.iter().all(|part| response.contains(part)),
            "{response}"
        );
    }
}
