# shellcheck shell=bash
# Chooses and installs a toolchain. Source it, then call choose_toolchain. Nothing here writes to standard output.
# INSTALL.md describes the LONGHAUL_* variables.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)

say() { printf 'longhaul: %s\n' "$*" >&2; }
die() { say "$@" && exit 2; }
have() { command -v "$1" >/dev/null; }

# The lines of a file in env/, without comments.
pins() { sed -E 's/[[:space:]]*#.*//; /^$/d' "$root/env/$1"; }

gpu_count() {
  local listed=0
  local -a visible
  if have nvidia-smi; then listed=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU ' || true); fi
  if [[ -n ${CUDA_VISIBLE_DEVICES+set} ]]; then
    IFS=, read -ra visible <<<"${CUDA_VISIBLE_DEVICES%%-1*}" # CUDA ignores all from an invalid index on
    if ((${#visible[@]} < listed)); then listed=${#visible[@]}; fi
  fi
  echo "$listed"
}

conda_program() {
  local name
  for name in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if [[ -n $name ]] && command -v "$name"; then return; fi
  done
  return 1
}

# Sets flavour (cpu or cuda), route (conda or debian) and toolchain_dir.
choose_toolchain() {
  flavour=${LONGHAUL_BUILD:-}
  if [[ -z $flavour ]]; then
    if (($(gpu_count) > 0)); then flavour=cuda; else flavour=cpu; fi
  fi
  [[ $flavour == cpu || $flavour == cuda ]] || die "LONGHAUL_BUILD is '$flavour'; set it to cpu or cuda"

  toolchain_dir=${LONGHAUL_TOOLCHAIN_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/longhaul}
  [[ $toolchain_dir == /* && $toolchain_dir != *[[:space:]]* ]] ||
    die "compilers cannot be installed in '$toolchain_dir'; set LONGHAUL_TOOLCHAIN_DIR to an absolute path without spaces"

  route=${LONGHAUL_ROUTE:-}
  if [[ -z $route ]]; then
    # A finished environment serves without conda, which a cluster's compute nodes may lack.
    if [[ -f $toolchain_dir/env/$flavour.pins ]] || conda_program >/dev/null; then
      route=conda
    elif have apt-get; then
      route=debian
    else
      die "found no micromamba, mamba or conda, and no apt-get. Install micromamba, or build with CMake against" \
        "GCC 12, Open MPI, LibTorch 2.10, HDF5, yaml-cpp, PCRE2, utf8proc, xxHash, libcurl, OpenSSL," \
        "zlib, zstd, libjpeg, libpng, libwebp, libexif, nlohmann-json and GoogleTest as INSTALL.md says"
    fi
  fi
  [[ $route == conda || $route == debian ]] || die "LONGHAUL_ROUTE is '$route'; set it to conda or debian"
}

# locked FILE COMMAND...: one process at a time. Some parallel file systems have no locks; there it runs unlocked.
locked() {
  local file=$1
  shift
  mkdir -p "${file%/*}"
  (
    status=0
    flock --nonblock --conflict-exit-code 99 9 2>/dev/null || status=$?
    if ((status == 99)); then
      say "waiting for another set-up or build to finish ($file)"
      flock 9
    fi
    "$@" 9>&- </dev/null >&2
  ) 9>"$file"
}

holds() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# provide NAME PINS INSTALLER...: runs `INSTALLER... DIRECTORY` unless env/NAME was last installed from these pins.
provide() {
  holds "$toolchain_dir/env/$1.pins" "$2" && [[ -d $toolchain_dir/env/$1 ]] && return
  locked "$toolchain_dir/env/$1.lock" install_pinned "$@"
}

install_pinned() {
  local prefix=$toolchain_dir/env/$1 wanted=$2
  shift 2
  holds "$prefix.pins" "$wanted" && [[ -d $prefix ]] && return # by the process that held the lock
  [[ -f $prefix.pins ]] || rm -rf "$prefix"                    # what an interrupted set-up left
  rm -f "$prefix.pins"
  say "setting up $prefix, once"
  "$@" "$prefix" || die "setting up $prefix failed; the next call starts it afresh"
  printf '%s\n' "$wanted" >"$prefix.pins"
}

# conda leaves a package's licence texts in its cache, which may be cleaned before scripts/install needs them.
keep_licences() {
  local record info kept
  for record in "$1"/conda-meta/*.json; do
    info=$(sed -n '/"extracted_package_dir"/ { s/.*: *"\(.*\)".*/\1/p; q }' "$record" 2>/dev/null)/info
    kept=$1/share/package-info/$(basename "$record" .json)
    [[ -f $info/about.json && ! -d $kept ]] || continue
    mkdir -p "$kept" && find "$info" -maxdepth 1 \( -name about.json -o -iname 'license*' \) -exec cp -RL -t "$kept" {} + || return
  done
}

conda_install() {
  local wanted=$1 prefix=$2 conda verb=create
  local -a packages
  conda=$(conda_program) || die "the conda route needs micromamba, mamba or conda on PATH"
  mapfile -t packages <<<"$wanted"
  if [[ -d $prefix/conda-meta ]]; then verb=install; fi
  # The solver wants a driver, which login nodes lack.
  if (($(gpu_count) == 0)); then export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}; fi
  "$conda" "$verb" --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" &&
    keep_licences "$prefix" && return
  if [[ $prefix == */cuda ]]; then say "the pinned CUDA 13 needs driver 580 or later; INSTALL.md says what to do with less"; fi
  return 1
}

# provide_conda NAME [PACKAGES]: those of env/NAME.txt, unless given, one a line.
provide_conda() {
  local wanted=${2:-$(pins "$1.txt")}
  provide "$1" "$wanted" conda_install "$wanted"
}

# Installs those of the given Debian packages that are missing, or prints the command that would.
provide_debian_packages() {
  local package installed
  local -a missing=() as_root=()
  have apt-get || die "the debian route needs apt-get; install micromamba instead"
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  local advice="ask an administrator to run: apt-get update && apt-get install ${missing[*]}"
  if (($(id -u) != 0)); then
    have sudo || die "packages are missing. Install micromamba, which needs no root, or $advice"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  {
    "${as_root[@]}" apt-get update -qq || true # a stale index may still serve
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o DPkg::Lock::Timeout=600 "${missing[@]}"
  } </dev/null >&2 || die "installing packages failed; $advice"
}

venv_install() {
  /usr/bin/python3 -m venv "$2" && "$2/bin/python" -m pip install --requirement "$root/env/$1"
}

# Sets python_prefix, whose Python has PyTorch and the rest of what the tests import.
provide_python() {
  local -a packages
  if [[ $route == conda ]]; then
    provide_conda cpu
    python_prefix=$toolchain_dir/env/cpu
  else
    mapfile -t packages < <(pins debian.txt)
    provide_debian_packages "${packages[@]}"
    provide wheels "$(pins wheels.txt && readlink -f /usr/bin/python3)" venv_install wheels.txt
    python_prefix=$toolchain_dir/env/wheels
  fi
}

test_data_install() {
  "$python_prefix/bin/python" -m pip install --no-deps --requirement "$root/env/test-data-packages.txt" &&
    mkdir -p "$1"
}

# Packages that tests read files from and never import, so they need no dependencies.
provide_test_data() {
  [[ -f $root/env/test-data-packages.txt ]] || return 0
  provide "${python_prefix##*/}/test-data" "$(pins test-data-packages.txt)" test_data_install
}
