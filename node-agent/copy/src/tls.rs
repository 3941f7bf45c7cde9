//! Mutual TLS in which each end has a key for this transfer only, and accepts one certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, ring, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
    version::TLS13,
};

use crate::error::CopyError;

const NAME: &str = "transfer.holdfast.storage";

/// The key and certificate of one end of one transfer.
pub struct TlsIdentity {
    /// In DER. The controller hands it to the other end.
    pub certificate: Vec<u8>,
    key: PrivatePkcs8KeyDer<'static>,
}

impl TlsIdentity {
    /// Makes a new key.
    pub fn new() -> Result<Self, CopyError> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        Ok(Self { certificate: made.cert.der().to_vec(), key: made.signing_key.serialize_der().into() })
    }

    fn credentials(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        (vec![self.certificate.clone().into()], self.key.clone_key().into())
    }

    pub(crate) fn server(&self, client: &[u8]) -> Result<Arc<ServerConfig>, CopyError> {
        let (pin, (chain, key)) = (Pin::new(client), self.credentials());
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&pin.provider))
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(pin)
            .with_single_cert(chain, key)?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    pub(crate) fn client(&self, server: &[u8]) -> Result<ClientConnection, CopyError> {
        let (pin, (chain, key)) = (Pin::new(server), self.credentials());
        let config = ClientConfig::builder_with_provider(Arc::clone(&pin.provider))
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(pin)
            .with_client_auth_cert(chain, key)?;
        let name = ServerName::try_from(NAME).or(Err(Error::UnsupportedNameType))?;
        Ok(ClientConnection::new(Arc::new(config), name)?)
    }
}

/// Accepts the holder of one certificate's key. No name, date or issuer matters.
#[derive(Debug)]
struct Pin {
    certificate: Vec<u8>,
    provider: Arc<CryptoProvider>,
}

impl Pin {
    #[expect(deprecated, reason = "ring has no post-quantum algorithms, but it is the provider that the product ships")]
    fn new(certificate: &[u8]) -> Arc<Self> {
        Arc::new(Self { certificate: certificate.to_vec(), provider: Arc::new(ring::default_provider()) })
    }

    fn check(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        if **shown == *self.certificate { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that both kinds of verifier have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for Pin {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
