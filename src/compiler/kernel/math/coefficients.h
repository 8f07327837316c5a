// Written by coefficients.py. Polynomials start at their constant term; errors are relative.
#pragma once

#include <cstdint>

namespace castiron::kernel::math {

// exp(r) = 1 + r P(r) for |r| <= ln(2)/2, within 9.2e-08
inline constexpr double kExpSingle[] = {0.999999702, 0.499991477, 0.166676372, 0.0418980978, 0.00829028524};

// expm1(r) = r + r^2 P(r) for |r| <= ln(2)/2, within 1.3e-08
inline constexpr double kExpm1Single[] = {0.49999997, 0.166665435, 0.0416672006, 0.00836653821,
                                          0.00138825167};
// expm1(r) = r + r^2 P(r) for |r| <= ln(2)/2, within 2.6e-19
inline constexpr double kExpm1Double[] = {0.5,
                                          0.16666666666666677,
                                          0.04166666666666651,
                                          0.008333333333321667,
                                          0.0013888888888962548,
                                          0.00019841269886035465,
                                          2.480158717228085e-05,
                                          2.755724429637308e-06,
                                          2.7557402783380623e-07,
                                          2.510900851016052e-08,
                                          2.087531158364182e-09};

// erf(a) = -expm1(a P(a)) for a <= 4, within 3.5e-08
inline constexpr double kErfSingle[] = {-1.12837923,    -0.636616468,   -0.102814414,   0.0193217192,
                                        -0.00020572255, -0.00125174131, 0.000380998536, -4.07076113e-05};

// erf(a) = -expm1(a P(a)) for a <= 6, within 2.2e-17
inline constexpr double kErfDouble[] = {
    -1.1283791670955126,     -0.6366197723675909,    -0.10277260330131512,    0.01912844699308797,
    0.00020919485399727026,  -0.001696207670363137,  0.0005901324323363642,   -2.5904506422779666e-05,
    -6.44204573701155e-05,   2.957564348791017e-05,  -3.1696409356598976e-06, -3.1329936198126364e-06,
    2.0372142512624645e-06,  -5.706494509079888e-07, 1.1717138621693924e-08,  6.572982712828339e-08,
    -3.4583628575966484e-08, 1.07730354399655e-08,   -2.360451734242872e-09,  3.7606154449072387e-10,
    -4.3016782708485805e-11, 3.364266221442333e-12,  -1.6148308065683483e-13, 3.592105033619183e-15};

// 2 atanh(s) = 2s + s^3 P(s^2) for |s| <= 0.1716, within 8.1e-10
inline constexpr double kLogSingle[] = {0.666667759, 0.399775386, 0.298718512};
// 2 atanh(s) = 2s + s^3 P(s^2) for |s| <= 0.1716, within 1.2e-18
inline constexpr double kLogDouble[] = {0.6666666666666734, 0.3999999999941435,  0.2857142874246841,
                                        0.222221985641927,  0.18183564827569884, 0.15314036895381425,
                                        0.14796094251612724};

// 2 atanh(s) = 2s + 2s^3/3 + s^5 P(s^2) for |s| <= 0.1716, within 7.2e-23
inline constexpr double kLongLogDouble[] = {0.3999999999999998,  0.2857142857144511,  0.22222222217536672,
                                            0.18181818870289077, 0.15384556872730382, 0.1333631735308517,
                                            0.11674819829755266, 0.11989002281636815};

// sin(r) = r + r^3 P(r^2) for |r| <= pi/4, within 3.8e-09
inline constexpr double kSinSingle[] = {-0.166666552, 0.0083321603, -0.000195151995};
// sin(r) = r + r^3 P(r^2) for |r| <= pi/4, within 3.6e-18
inline constexpr double kSinDouble[] = {-0.1666666666666663,    0.008333333333322104,
                                        -0.0001984126982957735, 2.7557313617007337e-06,
                                        -2.505074705523073e-08, 1.5896187923972063e-10};

// cos(r) = 1 + r^2 P(r^2) for |r| <= pi/4, within 6.4e-11
inline constexpr double kCosSingle[] = {-0.5, 0.0416666195, -0.00138866808, 2.43834584e-05};
// cos(r) = 1 + r^2 P(r^2) for |r| <= pi/4, within 3.9e-20
inline constexpr double kCosDouble[] = {-0.5,
                                        0.04166666666666647,
                                        -0.0013888888888861964,
                                        2.4801587284076386e-05,
                                        -2.755731311252339e-07,
                                        2.0875581516477425e-09,
                                        -1.1353250797242694e-11};

// atan(t) = t + t^3 P(t^2) for |t| <= 1, within 1.7e-08
inline constexpr double kAtanSingle[] = {-0.333331525,  0.199937731,  -0.142110556,  0.106660046,
                                         -0.0755221471, 0.0432118699, -0.0163679346, 0.00292069418};
// atan(t) = t + t^3 P(t^2) for |t| <= 1, within 4.6e-18
inline constexpr double kAtanDouble[] = {
    -0.3333333333333307,    0.19999999999951468,   -0.14285714282575523,   0.11111111007037695,
    -0.09090907003185028,   0.0769227984144884,    -0.0666640407448757,    0.05880527911876977,
    -0.052535189743605326,  0.04722323617889217,   -0.042191825688609255,  0.03664198362393345,
    -0.02990397275864435,   0.021984992967084917,  -0.013900691269045662,  0.007196596078893011,
    -0.0028849663818760855, 0.0008313388399137642, -0.0001521645652121136, 1.3225448385898512e-05};

// The first part times any exponent is exact.
inline constexpr double kLn2PartsSingle[] = {0.693145751953125, 1.428606765330187e-06};
// Likewise.
inline constexpr double kLn2PartsDouble[] = {0.6931471805598903, 5.497923018708371e-14};
// To twice a double's precision.
inline constexpr double kTwoThirdsParts[] = {0.6666666666666666, 3.700743415417188e-17};
// To twice a float's precision.
inline constexpr double kHalfPiPartsSingle[] = {1.5707963705062866, -4.371138828673793e-08};
// To twice a double's precision.
inline constexpr double kHalfPiPartsDouble[] = {1.5707963267948966, 6.123233995736766e-17};
// All but the last times a count below 2^20 are exact.
inline constexpr double kHalfPiStepsSingle[] = {1.5707963267341256, 6.077100506506192e-11};
// Likewise.
inline constexpr double kHalfPiStepsDouble[] = {1.5707963267341256, 6.077100506303966e-11,
                                                2.0222662487111665e-21, 8.4784276603689e-32};
// 2/pi in base 2^64, from its integer part on.
inline constexpr uint64_t kTwoOverPiWords[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
    0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

}  // namespace castiron::kernel::math
