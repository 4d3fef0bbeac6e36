// What element functions may call, without any header of the C library. In a
// kernel, each of these is a routine of the numerics contract.
#ifndef MC2_ELEMENT_H
#define MC2_ELEMENT_H

#ifdef __cplusplus
#define MC2_ELEMENT_DECLARE(declaration) extern "C" declaration noexcept
#else
#define MC2_ELEMENT_DECLARE(declaration) declaration
#endif

MC2_ELEMENT_DECLARE(float expf(float x));
MC2_ELEMENT_DECLARE(float exp2f(float x));
MC2_ELEMENT_DECLARE(float expm1f(float x));
MC2_ELEMENT_DECLARE(float logf(float x));
MC2_ELEMENT_DECLARE(float log2f(float x));
MC2_ELEMENT_DECLARE(float log10f(float x));
MC2_ELEMENT_DECLARE(float log1pf(float x));
MC2_ELEMENT_DECLARE(float powf(float x, float exponent));
MC2_ELEMENT_DECLARE(float sinf(float x));
MC2_ELEMENT_DECLARE(float cosf(float x));
MC2_ELEMENT_DECLARE(float tanf(float x));
MC2_ELEMENT_DECLARE(float tanhf(float x));
MC2_ELEMENT_DECLARE(float erff(float x));

MC2_ELEMENT_DECLARE(float sqrtf(float x));
MC2_ELEMENT_DECLARE(float fmaf(float x, float y, float z));
MC2_ELEMENT_DECLARE(float fabsf(float x));
MC2_ELEMENT_DECLARE(float copysignf(float magnitude, float sign));
MC2_ELEMENT_DECLARE(float fmaxf(float x, float y));
MC2_ELEMENT_DECLARE(float fminf(float x, float y));
MC2_ELEMENT_DECLARE(float floorf(float x));
MC2_ELEMENT_DECLARE(float ceilf(float x));
MC2_ELEMENT_DECLARE(float truncf(float x));
MC2_ELEMENT_DECLARE(float roundf(float x));
MC2_ELEMENT_DECLARE(float rintf(float x));

// These have the bits of the bundled ops.
MC2_ELEMENT_DECLARE(float mc2_sigmoid(float x));
MC2_ELEMENT_DECLARE(float mc2_silu(float x));
MC2_ELEMENT_DECLARE(float mc2_gelu(float x));
MC2_ELEMENT_DECLARE(float mc2_gelu_tanh(float x));
MC2_ELEMENT_DECLARE(float mc2_softplus(float x));

#undef MC2_ELEMENT_DECLARE

#endif // MC2_ELEMENT_H
