// Spells numbers with the fewest digits that read back the same.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>

namespace fastcbm::records {

constexpr int kLongestNumber = 32;

// A number's size is digits * 10^exponent.
struct Decimal {
  uint64_t digits;
  int exponent;
};

template <class Float>
Decimal shortest_decimal(Float number) {
  char text[kLongestNumber], *next = text;
  char* end =
      std::to_chars(text, std::end(text), std::abs(number), std::chars_format::scientific).ptr;
  Decimal found = {0, 1};
  for (; *next != 'e'; ++next)
    if (*next != '.') found = {found.digits * 10 + (*next - '0'), found.exponent - 1};
  int power = 0;
  std::from_chars(next + 1 + (next[1] == '+'), end, power);
  return {found.digits, found.exponent + power};
}

// The double that is written as a float is: 0.1, where a cast would give 0.10000000149011612.
inline double with_same_digits(float number) {
  if (!std::isfinite(number)) return number;
  const auto [digits, exponent] = shortest_decimal(number);
  if (exponent <= 0 && exponent >= -22) {  // These powers of ten are exact, so it rounds only once.
    double scale = 1;
    for (int power = exponent; power < 0; ++power) scale *= 10;
    return std::copysign(digits / scale, number);
  }
  char text[kLongestNumber] = {};  // It has no decimal point, so the locale does not matter.
  char* next = std::to_chars(text, text + 20, digits).ptr;
  *next = 'e';
  std::to_chars(next + 1, std::end(text), exponent);
  return std::copysign(std::strtod(text, nullptr), number);
}

// Writes a number as msgspec does, and returns where it ends.
inline char* write_json_number(double number, char* out) {
  if (!std::isfinite(number)) return std::copy_n("null", 4, out);
  if (std::signbit(number)) *out++ = '-';
  number = std::abs(number);
  // Most numbers are probabilities with six decimals, whose digits need no search.
  const uint64_t millionths = number < 1 ? uint64_t(number * 1e6 + 0.5) : 0;
  Decimal found = {millionths, -6};
  if (!millionths || millionths / 1e6 != number) found = shortest_decimal(number);
  while (found.digits && found.digits % 10 == 0) found = {found.digits / 10, found.exponent + 1};

  char digits[kLongestNumber];
  const int count = std::to_chars(digits, std::end(digits), found.digits).ptr - digits;
  const int point = count + found.exponent;
  const bool is_plain = -5 < point && point <= 16;
  const int whole = is_plain ? point : 1;
  if (whole <= 0) *out++ = '0';
  for (int place = 0; place < whole; ++place) *out++ = place < count ? digits[place] : '0';
  if (is_plain || count > 1) *out++ = '.';
  for (int place = whole; place < count; ++place) *out++ = place < 0 ? '0' : digits[place];
  if (is_plain) return whole < count ? out : std::fill_n(out, 1, '0');
  *out++ = 'e';
  return std::to_chars(out, out + 4, point - 1).ptr;
}

}  // namespace fastcbm::records
