# shellcheck shell=bash
# Configures and builds the checkout. Source it, call enter_toolchain, then build.

# shellcheck source=scripts/lib/toolchain.sh
source "$(dirname "${BASH_SOURCE[0]}")/toolchain.sh"

# As many compilers as there are cores, and memory for: one that parses ATen takes up to 1.5 GiB.
job_count() {
  local jobs kib group limit period
  if [[ -n ${LONGHAUL_JOBS:-} ]]; then
    echo "$LONGHAUL_JOBS"
    return
  fi
  jobs=$(env -u OMP_NUM_THREADS nproc)
  kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  while [[ $group == /sys/fs/cgroup* ]]; do
    if [[ -r $group/memory.max ]] && read -r limit <"$group/memory.max" && [[ $limit != max ]]; then
      kib=$((limit / 1024 < kib ? limit / 1024 : kib))
    fi
    if [[ -r $group/cpu.max ]] && read -r limit period <"$group/cpu.max" && [[ $limit != max ]]; then
      jobs=$((limit / period < jobs ? limit / period : jobs))
    fi
    group=${group%/*}
  done
  jobs=$((kib / 1572864 < jobs ? kib / 1572864 : jobs))
  echo $((jobs > 0 ? jobs : 1))
}

use_conda() {
  provide_conda "$flavour"
  use_environment "$flavour"
}

# use_environment NAME: builds in build/NAME with the conda environment of that name.
use_environment() {
  local prefix=$toolchain_dir/env/$1
  build_dir=$root/build/$1
  toolchain_pins=$(<"$prefix.pins")
  export PATH=$prefix/bin:$PATH CC=x86_64-conda-linux-gnu-gcc CXX=x86_64-conda-linux-gnu-g++
  # Warnings are errors only where the compiler is the one that we test with.
  cmake_options+=(-DCMAKE_PREFIX_PATH="$prefix" -DLONGHAUL_WERROR="${LONGHAUL_WERROR:-ON}")
}

use_debian() {
  provide_python
  local packages=("$python_prefix"/lib/python3*/site-packages)
  build_dir=$root/build/$flavour-debian
  toolchain_pins=$(<"$python_prefix.pins")
  export PATH=$python_prefix/bin:/usr/bin:$PATH CC=/usr/bin/gcc CXX=/usr/bin/g++
  cmake_options+=(-DLONGHAUL_WERROR="${LONGHAUL_WERROR:-OFF}")
  if [[ $flavour == cpu ]]; then
    cmake_options+=(-DTorch_DIR="$root/cmake/wheel" -DTORCH_WHEEL_DIR="${packages[-1]}/torch")
  else
    have nvcc || die "the CUDA build needs the CUDA Toolkit's nvcc on PATH, or micromamba; or set LONGHAUL_BUILD=cpu"
    cmake_options+=(-DCMAKE_PREFIX_PATH="${packages[-1]}/torch" -DNCCL_ROOT="${packages[-1]}/nvidia/nccl")
  fi
}

# Sets build_dir, and puts the compilers, mpirun and the built programs on PATH.
enter_toolchain() {
  choose_toolchain
  enter_with "use_$route"
}

enter_with() {
  cmake_options=(-G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_FLAGS_RELEASE=-O2)
  if [[ $flavour == cuda ]]; then cmake_options+=(-DLONGHAUL_CUDA=ON -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache); fi
  "$1"
  export PATH=$build_dir/bin:$PATH

  # Every checkout shares one cache, precompiled headers included.
  export CCACHE_DIR=$toolchain_dir/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_MAXSIZE=20G CCACHE_PCH_EXTSUM=1
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  # On one machine, probing the networks is slow and noisy. An allocation of several nodes needs them.
  if ((${SLURM_JOB_NUM_NODES:-1} == 1)); then
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1} OMPI_MCA_btl=${OMPI_MCA_btl:-self,vader}
  fi
}

# Puts the tests' Python on PATH. The CUDA environment has none, and the CPU one's other programs must stay hidden.
enter_python() {
  provide_python
  [[ $route == conda && $flavour == cuda ]] || return 0
  local name links=$toolchain_dir/env/python-links
  mkdir -p "$links"
  for name in python python3 pytest; do
    [[ -L $links/$name ]] || ln -sf "../cpu/bin/$name" "$links/$name"
  done
  export PATH=$links:$PATH
}

# All that CMake would not notice a change of.
build_settings() { printf '%s\n' "$root" "${cmake_options[@]}" "$toolchain_pins"; }

configure_afresh() {
  holds "$build_dir/settings" "$(build_settings)" && return # by the process that held the lock
  if [[ -f $build_dir/settings ]]; then rm -rf "$build_dir"; fi
  say "configuring $build_dir"
  # LibTorch's package warns of parts that longhaul does not use.
  cmake -S "$root" -B "$build_dir" "${cmake_options[@]}" -DCMAKE_MESSAGE_LOG_LEVEL=ERROR || die "configuring $build_dir failed"
  build_settings >"$build_dir/settings"
}

configure() {
  holds "$build_dir/settings" "$(build_settings)" || locked "$build_dir.lock" configure_afresh
}

run_ninja() {
  ninja -C "$build_dir" -j "$(job_count)" "$@" |
    sed -u -e '/^ninja: \(Entering directory\|no work to do\)/d' -e '/Re-checking globbed directories\|Reading the commit/d'
}

# build TARGET...: silent when there is nothing to do.
build() {
  configure
  [[ -n ${LONGHAUL_NO_BUILD:-} ]] || locked "$build_dir.lock" run_ninja "$@"
}
