// The functions behind apply(). Operands have equal types.
#pragma once

#include "compiler/kernel/math/pair.h"

namespace castiron::kernel::math {

Val exp(Val x);
Val long_exp(const Pair& x);
Val expm1(Val x);
Val tanh(Val x);
Val sigmoid(Val x);
Val erf(Val x);

Val log(Val x);
Val log1p(Val x);
// y * log(x) in float64, to about 64 bits, for a y below 2^100.
Pair long_scaled_log(Val x, Val y);

Val sin(Val x);
Val cos(Val x);
Val atan(Val x);

Val real_power(Val x, Val y);
Val integer_power(Val x, Val y);

Val real_remainder(Val a, Val b);
Val integer_quotient(Val a, Val b);
Val integer_remainder(Val a, Val b);

}  // namespace castiron::kernel::math
