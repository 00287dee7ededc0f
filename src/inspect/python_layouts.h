// Where CPython keeps a thread's frames, on 64-bit builds with the GIL. tests/interpose checks the row of each Python
// that runs it against that Python's own traceback.
#pragma once

#include <array>
#include <cstddef>

namespace whyhang::inspect {

inline constexpr std::size_t kAbsent = ~std::size_t{0};

struct PythonLayout {
  int minor_version;
  std::size_t thread_frame;        // PyThreadState: frame, cframe or current_frame
  std::size_t cframe_frame;        // _PyCFrame: current_frame
  std::size_t frame_previous;      // f_back or previous
  std::size_t frame_code;          // f_code or f_executable
  std::size_t frame_instruction;   // f_lasti, prev_instr or instr_ptr
  std::size_t frame_owner;         // owner
  std::size_t code_instructions;   // co_code_adaptive; absent where the frame holds an index
  std::size_t code_file;           // co_filename, which co_name follows
  std::size_t code_first_line;     // co_firstlineno
  std::size_t ascii_text;          // sizeof(PyASCIIObject)
  std::size_t compact_text;        // sizeof(PyCompactUnicodeObject)
  std::size_t frame_locals;        // f_localsplus or localsplus
  std::size_t code_lines;          // co_lnotab or co_linetable
  std::size_t thread_handling;     // exc_info
  std::size_t handling_value;      // _PyErr_StackItem: exc_value
  std::size_t handling_previous;   // previous_item
  std::size_t exception_trace;     // PyBaseExceptionObject: traceback
  std::size_t frame_object_frame;  // f_frame; absent where the object is the frame
};

// clang-format off
inline constexpr std::array<PythonLayout, 7> kPythonLayouts{{
    { 9, 24, kAbsent, 24, 32, 104, kAbsent, kAbsent, 104, 40, 48, 72, 360, 120, 144, 8, 24, 32, kAbsent},
    {10, 24, kAbsent, 24, 32,  96, kAbsent, kAbsent, 104, 40, 48, 72, 352, 120, 144, 8, 24, 32, kAbsent},
    {11, 56,       8, 48, 32,  56,      69,     184, 112, 72, 48, 72,  72, 136, 120, 0,  8, 40,      24},
    {12, 56,       0,  8,  0,  56,      70,     192, 112, 68, 40, 56,  72, 136, 104, 0,  8, 40,      24},
    {13, 72, kAbsent,  8,  0,  56,      70,     200, 112, 68, 40, 56,  72, 136, 120, 0,  8, 40,      24},
    {14, 72, kAbsent,  8,  0,  56,      74,     208, 112, 68, 40, 56,  80, 136, 120, 0,  8, 40,      24},
    {15, 72, kAbsent,  8,  0,  56,      74,     208, 112, 68, 40, 56,  80, 136, 144, 0,  8, 40,      24},
}};
// clang-format on

// The same in every version above.
inline constexpr std::size_t kThreadPrevious = 0;
inline constexpr std::size_t kThreadNext = 8;
inline constexpr std::size_t kThreadInterpreter = 16;
inline constexpr std::size_t kObjectType = 8;
inline constexpr std::size_t kTypeName = 24;
inline constexpr std::size_t kTypeDestructor = 48;
inline constexpr std::size_t kTypeFlags = 168;
inline constexpr std::size_t kTypeBase = 256;
inline constexpr std::size_t kContextAfterTrace = 8;  // in an exception
inline constexpr std::size_t kCauseAfterTrace = 16;
inline constexpr std::size_t kCellContent = 16;
inline constexpr std::size_t kTracebackNext = 16;
inline constexpr std::size_t kTracebackFrame = 24;
inline constexpr std::size_t kTracebackInstruction = 32;
inline constexpr std::size_t kListLength = 16;
inline constexpr std::size_t kListItems = 24;
inline constexpr std::size_t kBytesLength = 16;
inline constexpr std::size_t kBytesContent = 32;
inline constexpr std::size_t kTextLength = 16;
inline constexpr std::size_t kTextState = 32;
inline constexpr unsigned kTextCompactBit = 0x20;
inline constexpr unsigned kTextAsciiBit = 0x40;
inline constexpr unsigned char kFirstInternalOwner = 3;  // frames from here on have no code

// In a code object: up to 3.10, and from 3.11 on.
inline constexpr std::size_t kCodeBytecode = 48;
inline constexpr std::size_t kCodeUnits = 16;
inline constexpr std::size_t kCodeExceptionTable = 40;

}  // namespace whyhang::inspect
