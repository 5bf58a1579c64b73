//! A self-signed certificate for a server on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub struct Certificate {
    /// Holds `pem`, in a folder of its own. A client trusts it as its authority.
    pub file: PathBuf,
    pub pem: Vec<u8>,
    /// PKCS #8, as PEM.
    pub key: Vec<u8>,
}

impl Certificate {
    pub fn generate() -> Certificate {
        // Under `target`, since a shared server is never dropped.
        let file = TempDir::with_prefix_in("tls-", env!("CARGO_TARGET_TMPDIR")).unwrap().keep().join("cert.pem");
        let openssl = Command::new("openssl")
            .args(["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=localhost"])
            .args(["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-keyout", "-", "-out"])
            .arg(&file)
            .output()
            .expect("the tests need the `openssl` command");
        assert!(openssl.status.success(), "{}", String::from_utf8_lossy(&openssl.stderr));
        Certificate { pem: fs::read(&file).unwrap(), key: openssl.stdout, file }
    }
}
