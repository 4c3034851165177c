# A toolchain and every library from conda-forge, for machines where you are not root:
#   micromamba create --file environment.yml && micromamba activate dpdemo    (or: conda env create)
#   scripts/run --gpus 2
# docs/install.md adds the packages for NVIDIA cards.
name: dpdemo
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14 # nvcc refuses a compiler that is newer than it knows
  - cxx-compiler
  - cmake>=3.22
  - ninja
  - pkg-config
  - cli11
  - fmt
  - nlohmann_json
  - tomlplusplus
  - onednn=3.*=omp*
  - zlib
  - libjpeg-turbo
  - libpng
  - libwebp-base
  - libtiff
  - libexif
  - libflac
  - libboost-headers
  - libutf8proc
  - libzip
  - libsndfile
  - eigen
  - openmpi
  - gtest
  - gmock
