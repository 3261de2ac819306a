# Cross-compiles for AArch64 with Debian's gcc-aarch64-linux-gnu. The libraries are those of Debian's
# :arm64 packages, or of the tree that the environment's PKG_CONFIG_SYSROOT_DIR names.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

set(libraries $ENV{PKG_CONFIG_SYSROOT_DIR}/usr/lib/aarch64-linux-gnu)
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/pkgconfig)
set(CMAKE_EXE_LINKER_FLAGS_INIT
    -Wl,-rpath-link,${libraries}:$ENV{PKG_CONFIG_SYSROOT_DIR}/lib/aarch64-linux-gnu)
set(CMAKE_SKIP_RPATH ON)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
