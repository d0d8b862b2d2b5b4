import trustme

from neutron_ovn_migration import Tls


def make_tls(stem, common_name=None):
    """A new authority, and a key that it has signed."""
    authority = trustme.CA()
    issued = authority.issue_cert("lab.invalid", common_name=common_name)
    tls = Tls(
        private_key=f"{stem}.key", certificate=f"{stem}.crt", ca_cert=f"{stem}.ca"
    )
    issued.private_key_pem.write_to_path(tls.private_key)
    issued.cert_chain_pems[0].write_to_path(tls.certificate)
    authority.cert_pem.write_to_path(tls.ca_cert)
    return tls
