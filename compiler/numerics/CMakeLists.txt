mc2_compiler_library(numerics
  SOURCES
    Conversions.cpp
    ExactArithmetic.cpp
    MathRoutines.cpp
    Sampling.cpp
    TensorCoreStep.cpp
  USES builder passes)
