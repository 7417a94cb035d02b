#pragma once

#ifdef __has_feature
#define TAPEGRAD_TEST_HAS_FEATURE(name) __has_feature(name)
#else
#define TAPEGRAD_TEST_HAS_FEATURE(name) 0
#endif

namespace test {

#if defined(__SANITIZE_THREAD__) || TAPEGRAD_TEST_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

#if defined(__SANITIZE_ADDRESS__) || TAPEGRAD_TEST_HAS_FEATURE(address_sanitizer)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = kThreadSanitizer;
#endif

}  // namespace test
