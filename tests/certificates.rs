//! A private certificate authority, generated for each test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};

use crate::support::Folder;

/// Writes `ca.pem`, and a `.pem` and `.key` for each of `server` and `client`. Writes the same files for a
/// second authority under `other/`.
pub fn add_certificates(folder: &Folder) {
    for place in ["", "other/"] {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, format!("{place}authority"));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        folder.write(&format!("{place}ca.pem"), &authority.pem());
        for name in ["server", "client"] {
            let (mut params, key) =
                (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
            params.distinguished_name.push(DnType::CommonName, name);
            folder.write(&format!("{place}{name}.pem"), &params.signed_by(&key, &authority).unwrap().pem());
            folder.write(&format!("{place}{name}.key"), &key.serialize_pem());
        }
    }
}

/// An HTTP client that trusts `authority`, and presents the certificate `identity` (such as `client`) if
/// given.
pub fn tls_client(folder: &Folder, authority: &str, identity: Option<&str>) -> Client {
    let client = Client::builder()
        .no_proxy()
        .add_root_certificate(Certificate::from_pem(folder.read(authority).as_bytes()).unwrap());
    let pem = identity
        .map(|name| [folder.read(&format!("{name}.pem")), folder.read(&format!("{name}.key"))].concat());
    pem.into_iter()
        .fold(client, |client, pem| client.identity(Identity::from_pem(pem.as_bytes()).unwrap()))
        .build()
        .unwrap()
}
