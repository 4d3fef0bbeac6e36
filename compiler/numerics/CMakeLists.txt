mc2_compiler_library(numerics
  SOURCES
    Conversions.cpp
    ExactArithmetic.cpp
    MathRoutines.cpp
    Sampling.cpp
  USES builder passes)
