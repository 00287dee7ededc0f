// Where CPython keeps a thread's frames, on 64-bit builds with the GIL. tests/interpose checks the row of each Python
// that runs it against that Python's own traceback.
#pragma once

#include <array>
#include <cstddef>

namespace whyhang::interpose {

inline constexpr std::size_t kAbsent = ~std::size_t{0};

struct PythonLayout {
  int minor_version;
  std::size_t thread_frame;       // PyThreadState: frame, cframe or current_frame
  std::size_t cframe_frame;       // _PyCFrame: current_frame
  std::size_t frame_previous;     // f_back or previous
  std::size_t frame_code;         // f_code or f_executable
  std::size_t frame_instruction;  // f_lasti, prev_instr or instr_ptr
  std::size_t frame_owner;        // owner
  std::size_t code_instructions;  // co_code_adaptive; absent where the frame holds an index
  std::size_t code_file;          // co_filename, which co_name follows
  std::size_t code_first_line;    // co_firstlineno
  std::size_t ascii_text;         // sizeof(PyASCIIObject)
  std::size_t compact_text;       // sizeof(PyCompactUnicodeObject)
};

// clang-format off
inline constexpr std::array<PythonLayout, 7> kPythonLayouts{{
    { 9, 24, kAbsent, 24, 32, 104, kAbsent, kAbsent, 104, 40, 48, 72},
    {10, 24, kAbsent, 24, 32,  96, kAbsent, kAbsent, 104, 40, 48, 72},
    {11, 56,       8, 48, 32,  56,      69,     184, 112, 72, 48, 72},
    {12, 56,       0,  8,  0,  56,      70,     192, 112, 68, 40, 56},
    {13, 72, kAbsent,  8,  0,  56,      70,     200, 112, 68, 40, 56},
    {14, 72, kAbsent,  8,  0,  56,      74,     208, 112, 68, 40, 56},
    {15, 72, kAbsent,  8,  0,  56,      74,     208, 112, 68, 40, 56},
}};
// clang-format on

// The same in every version above.
inline constexpr std::size_t kThreadPrevious = 0;
inline constexpr std::size_t kThreadNext = 8;
inline constexpr std::size_t kTextLength = 16;
inline constexpr std::size_t kTextState = 32;
inline constexpr unsigned kTextCompactBit = 0x20;
inline constexpr unsigned kTextAsciiBit = 0x40;
inline constexpr unsigned char kFirstInternalOwner = 3;  // frames from here on have no code

}  // namespace whyhang::interpose
