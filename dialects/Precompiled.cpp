// CMake builds Precompiled.h only for a target that has a source.
