mc2_compiler_library(transforms
  SOURCES
    BufferizationModels.cpp
    Bufferize.cpp
    DigestCode.cpp
    ElementwiseFusion.cpp
    ExchangeOverlap.cpp
    Fuse.cpp
    Groups.cpp
    KernelSignature.cpp
    Overlap.cpp
    Restart.cpp
    SetTarget.cpp
    SizeChecks.cpp
    Specialize.cpp
    VerifyInvariance.cpp
  USES to_ordered)
