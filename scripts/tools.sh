# shellcheck shell=bash
# Sourced from the top folder: installs what linting and the deployment tests need, and puts it on PATH.
# Debian's packages go to the system, and the rest to target/tools and node_modules.

tools=$PWD/target/tools
PATH=$tools/python/bin:$PWD/node_modules/.bin:$PATH:$tools/conda/bin

debian_packages=(
    shellcheck prometheus chromium fonts-dejavu-core redis-server openssl curl nginx-light sqlite3
    protobuf-compiler golang-go golang-google-grpc-dev protoc-gen-go-1-3
    golang-github-golang-groupcache-dev golang-github-gomodule-redigo-dev golang-github-go-sql-driver-mysql-dev
    default-jdk-headless checkstyle libgrpc-java protobuf-compiler-grpc-java-plugin libprotobuf-java
    libgoogle-gson-java libguava-java libnetty-java libperfmark-java
    libgeronimo-annotation-1.3-spec-java
)
conda_packages=(kubernetes-helm=4.2 kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4 buf=1.66 actionlint=1.7)

retry() {
    "$@" || { sleep 10 && "$@"; } || { sleep 30 && "$@"; }
}

install_debian_packages() {
    local package missing=() sudo=()
    for package in "${debian_packages[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) = installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This needs Debian's packages, so run it on Debian 12 or in a container of it: ${missing[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || sudo=(sudo)
    retry "${sudo[@]}" apt-get update -qq
    retry "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

install_conda_packages() {
    type helm kube-{apiserver,controller-manager,scheduler} kubectl etcd buf actionlint &>/dev/null && return 0
    if ! command -v micromamba >/dev/null; then
        echo "Install micromamba, or put helm, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl, etcd, buf and actionlint on PATH." >&2
        return 1
    fi
    retry micromamba create -q -y -p "$tools/conda" -c conda-forge "${conda_packages[@]}"
}

# Runs a command unless it has already succeeded with this content of the file.
when_changed() {
    local file=$1 seen=$tools/${1##*/}
    shift
    cmp -s "$file" "$seen" && return 0
    retry "$@"
    cp "$file" "$seen"
}

mkdir -p "$tools"
install_debian_packages
install_conda_packages
[[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python"
when_changed tests/deployment/requirements.txt pip install -q --disable-pip-version-check -r tests/deployment/requirements.txt
[[ -d node_modules ]] || rm -f "$tools/package-lock.json"
when_changed package-lock.json npm ci --no-audit --no-fund --ignore-scripts
