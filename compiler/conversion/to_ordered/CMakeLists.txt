mc2_compiler_library(to_ordered
  SOURCES
    BatchInvariance.cpp
    Collectives.cpp
    Contractions.cpp
    Exchanges.cpp
    Inlining.cpp
    Layers.cpp
    Linalg.cpp
    LinalgNest.cpp
    NamedOps.cpp
    Ordering.cpp
    Pinning.cpp
    TensorOps.cpp
  USES analysis builder passes)
