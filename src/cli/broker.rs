//! The flags for connecting to an MQTT broker.

use std::path::{Path, PathBuf};

use clap::Args;
use unstrand_adapters::Broker;
use unstrand_adapters::access::{Access, Secret, Tls};
use unstrand_model::problem::{KeyPath, without_login};
use unstrand_model::yaml::Scalar;

use crate::failure::Failure;

const PASSWORD_VARIABLE: &str = "UNSTRAND_BROKER_PASSWORD";

#[derive(Args)]
pub struct BrokerFlags {
    /// The MQTT broker, as host:port
    #[arg(long = "broker", value_name = "ADDR")]
    pub address: String,
    #[command(flatten)]
    pub login: LoginFlags,
}

#[derive(Args, Clone)]
pub struct LoginFlags {
    /// The name to log in with
    #[arg(long, value_name = "NAME")]
    pub username: Option<String>,
    /// Holds its password. For a broker, UNSTRAND_BROKER_PASSWORD may instead
    #[arg(long, value_name = "FILE", requires = "username")]
    pub password_file: Option<PathBuf>,
    /// Use TLS, and trust the system's authorities
    #[arg(long)]
    pub tls: bool,
    /// Use TLS, and trust this authority
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Use TLS, and show this client certificate
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    pub cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub cert_key: Option<PathBuf>,
}

impl LoginFlags {
    pub fn access(&self) -> Access {
        let tls = Tls {
            ca: self.ca.clone(),
            cert: self.cert.clone(),
            key: self.cert_key.clone(),
            ..Tls::default()
        };
        Access {
            username: self.username.clone().map(Scalar),
            password: Secret::from_flag_or_env(self.password_file.clone(), PASSWORD_VARIABLE)
                .filter(|_| self.username.is_some()),
            token: None,
            tls: (self.tls || tls.ca.is_some() || tls.cert.is_some()).then_some(tls),
        }
    }
}

impl BrokerFlags {
    pub fn resolve(&self) -> Result<Broker, Failure> {
        Broker::new(&self.address, self.login.access(), Path::new(""), &KeyPath::default())
            .map_err(|problem| Failure::Usage(format!("--broker: {}", without_login(&problem.message))))
    }
}
