mc2_compiler_library(analysis
  SOURCES
    CodeDigest.cpp
    ControlFlow.cpp
    Initialization.cpp
    Invariance.cpp
    InvarianceRules.cpp
    Replication.cpp
    Roles.cpp
    ShardLayouts.cpp
    SizeAnalysis.cpp
    TokenLayouts.cpp
  USES dialects)
