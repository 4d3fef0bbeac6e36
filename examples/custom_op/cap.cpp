#include <mc2/element.h>

#ifndef CAP
#define CAP 50
#endif

float softCap(float x) { return CAP * tanhf(x / CAP); }
