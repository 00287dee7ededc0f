// Changes that leave an input well-formed more often than libFuzzer's own, and so get past the parser.
#pragma once

#include <random>
#include <string>

namespace whyhang::fuzz {

// One field changes in place, so that offsets and lengths still hold.
void mutate_words(std::string& bytes, std::minstd_rand& random);
// A number, a word or a line changes.
void mutate_text(std::string& text, std::minstd_rand& random);

}  // namespace whyhang::fuzz
