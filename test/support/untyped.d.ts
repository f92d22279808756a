/** A value that a test leaves unchecked, such as a helper's options, parsed JSON, or input that is wrong on purpose. */
// biome-ignore lint/suspicious/noExplicitAny: this is the one place where the tests name it.
type Untyped = any
