#pragma once

#include <stdexcept>
#include <string>

// Checked in every build. It throws where `assert` would abort, since `whyhang run` must outlive a fault of its own.
#define WHYHANG_ASSERT(...)                                                                                   \
  ((__VA_ARGS__) ? void()                                                                                     \
                 : throw std::logic_error("internal error, please report it: " #__VA_ARGS__ " is false in " + \
                                          std::string(__func__)))
