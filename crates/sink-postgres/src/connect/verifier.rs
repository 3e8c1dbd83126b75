//! Checks as much of a server's certificate as `sslmode` asks for.
//!
//! rustls follows the web's rules. Those refuse three kinds of certificate that PostgreSQL's manual has people make:
//! X.509 version 1, a certificate that is its own authority, and one that names the host only as its common name. libpq
//! accepts them.
//!
//! Invariant: such a certificate is accepted only if an authority that the user named has signed it directly.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, TrustAnchor, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, Version,
    der::{
        self, AnyRef, Decode, Encode, Reader, SliceReader,
        asn1::BitStringRef,
        oid::db::{rfc4519::CN, rfc5280::ID_CE_SUBJECT_ALT_NAME},
    },
};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` if any certificate will do.
    pub(super) roots: Option<RootCertStore>,
    /// Those of `roots` that the user named for this database.
    pub(super) own_roots: Vec<TrustAnchor<'static>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn is_signed_by_own_root(&self, certificate: &Certificate, now: UnixTime) -> der::Result<bool> {
        let signed = &certificate.tbs_certificate;
        let valid = signed.validity.not_before.to_unix_duration()..=signed.validity.not_after.to_unix_duration();
        let issuer = contents(&signed.issuer)?;
        let message = signed.to_der()?;
        let used = contents(&certificate.signature_algorithm)?;
        let algorithms = self.algorithms.all.iter().filter(|algorithm| *algorithm.signature_alg_id() == *used);
        let has_signed = |root: &TrustAnchor<'_>| {
            let signature = certificate.signature.raw_bytes();
            let verifies = |algorithm| verifies(algorithm, &root.subject_public_key_info, &message, signature);
            *root.subject == *issuer && root.name_constraints.is_none() && algorithms.clone().copied().any(verifies)
        };
        Ok(valid.contains(&std::time::Duration::from_secs(now.as_secs())) && self.own_roots.iter().any(has_signed))
    }

    /// Whether the certificate is of version 1 or is the authority's own, and is also unexpired and signed by one of
    /// `own_roots`.
    fn is_homemade(&self, certificate: &Certificate, now: UnixTime) -> der::Result<bool> {
        let key = contents(&certificate.tbs_certificate.subject_public_key_info)?;
        let is_root = self.own_roots.iter().any(|root| *root.subject_public_key_info == *key);
        let is_plain = certificate.tbs_certificate.version == Version::V1;
        Ok((is_root || is_plain) && self.is_signed_by_own_root(certificate, now)?)
    }

    fn has_common_name(&self, certificate: &Certificate, host: &str, now: UnixTime) -> der::Result<bool> {
        let signed = &certificate.tbs_certificate;
        if signed.extensions.iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
            return Ok(false);
        }
        let mut attributes = signed.subject.0.iter().flat_map(|part| part.0.iter());
        let Some(name) = attributes.find(|attribute| attribute.oid == CN) else { return Ok(false) };
        let matches = match name.value.value().strip_prefix(b"*.") {
            Some(domain) => host.split_once('.').is_some_and(|(_, rest)| domain.eq_ignore_ascii_case(rest.as_bytes())),
            None => name.value.value().eq_ignore_ascii_case(host.as_bytes()),
        };
        Ok(matches && self.is_signed_by_own_root(certificate, now)?)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let passes = |test: &dyn Fn(&Certificate) -> der::Result<bool>| {
            Certificate::from_der(certificate).and_then(|certificate| test(&certificate)).unwrap_or(false)
        };
        let parsed = ParsedCertificate::try_from(certificate);
        let chain = parsed.as_ref().map_err(|_| CertificateError::UnknownIssuer.into()).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(parsed, roots, intermediates, now, self.algorithms.all)
        });
        if chain.is_err() && !passes(&|certificate| self.is_homemade(certificate, now)) {
            chain?;
        }
        if self.checks_name {
            let named = parsed.map_err(|_| CertificateError::NotValidForName.into());
            let named = named.and_then(|parsed| verify_server_name(&parsed, name));
            if named.is_err() && !passes(&|certificate| self.has_common_name(certificate, &name.to_str(), now)) {
                named?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        }
        let key = public_key(certificate)?;
        let key = AnyRef::from_der(&key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter());
        if algorithms.any(|algorithm| verifies(*algorithm, key.value(), message, signature.signature())) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(certificate).is_ok() {
            return verify_tls13_signature(message, certificate, signature, &self.algorithms);
        }
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn public_key(certificate: &CertificateDer<'_>) -> Result<Vec<u8>, CertificateError> {
    let key = Certificate::from_der(certificate).and_then(|read| read.tbs_certificate.subject_public_key_info.to_der());
    key.map_err(|_| CertificateError::BadEncoding)
}

/// The DER of a value without its tag and length, which is how rustls keeps names, keys and algorithms.
fn contents(value: &impl Encode) -> der::Result<Vec<u8>> {
    Ok(AnyRef::from_der(&value.to_der()?)?.value().into())
}

/// `key` is the [`contents`] of a public key: its algorithm, and then its bits.
fn verifies(algorithm: &dyn SignatureVerificationAlgorithm, key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let parts = SliceReader::new(key)
        .and_then(|mut reader| Ok((reader.decode::<AnyRef<'_>>()?, reader.decode::<BitStringRef<'_>>()?)));
    parts.is_ok_and(|(kind, bits)| {
        *kind.value() == *algorithm.public_key_alg_id()
            && algorithm.verify_signature(bits.raw_bytes(), message, signature).is_ok()
    })
}
