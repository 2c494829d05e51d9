//! The version and SHA-256 of each package that the tests fetch.

pub const DEFAULT_KUBERNETES: &str = "1.34.3";

/// conda-forge's builds for x86-64 Linux, as `NAME VERSION SHA256`. `micromamba search NAME=VERSION` shows a checksum.
const CONDA: &str = "
    cosign 2.6.0 b8fded43825ee49e6a6d54c29f226a676abf45a44c6be21b1840124236dd008f
    cosign 3.0.4 047e710de2ebe65c847d811f9f9d8cc39fec1ecca160ef2d38522bd5e825793b
    etcd 3.4.16 0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4
    kubernetes-client 1.24.3 6614135bec4d21c1c8749774345b15cda1c3ec8bb0e54eed15880d674e21d067
    kubernetes-client 1.29.4 ca4a46621883ace084fc4ce3ccc36850f15f0e860b1e997f04aa88b3aeb664c9
    kubernetes-client 1.34.3 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
    kubernetes-helm 4.2.0 3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b
    kubernetes-node 1.34.3 d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16
    kubernetes-server 1.24.3 f4cdd0e63210d630d5d5e1591039154c4f178c6543edb4d14e904298e3a6294d
    kubernetes-server 1.29.4 5faca8d0481bde579f00d1fda0b4a97e0b33f36526a9ea1188a75a0fbfe381d3
    kubernetes-server 1.34.3 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
    kustomize 5.8.1 be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856
    minio-server 2025.01.20.14.49.07 64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b
    oras 1.2.3 29a6081af527826232fa3c2cb7379279060c1ffd4088caba855cbc4961325ce1
";

/// Debian 12's build for x86-64: the version and SHA-256 that `apt-cache show docker-registry` gives.
pub const DOCKER_REGISTRY: (&str, &str) =
    ("2.8.2+ds1-1", "a9bd06c0e006854608f8469b4371743f40604ad90975532bb3b7ceeb72fe2913");

fn builds_of(package: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    CONDA.lines().filter_map(move |line| line.trim().strip_prefix(package)?.strip_prefix(' ')?.split_once(' '))
}

pub fn newest(package: &str) -> &'static str {
    builds_of(package).last().unwrap_or_else(|| panic!("{package} is not pinned")).0
}

/// `None` on other machines, and for a version of Kubernetes that the caller chose freely.
pub fn conda_checksum(package: &str, version: &str) -> Option<&'static str> {
    let is_that_machine = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    builds_of(package).find(|(pinned, _)| *pinned == version && is_that_machine).map(|(_, checksum)| checksum)
}
