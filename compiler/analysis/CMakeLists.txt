mc2_compiler_library(analysis
  SOURCES
    CodeDigest.cpp
    Invariance.cpp
    Replication.cpp
    Roles.cpp
    SizeAnalysis.cpp
  USES dialects)
