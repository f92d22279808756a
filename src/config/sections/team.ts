import { list, text } from '../values.js'

/** The profiles to which a role is limited. In a pattern, `*` stands for any run of characters. */
export const profilePatterns = list(
  text.refine((pattern) => /^[\w*-]{1,200}$/.test(pattern), "expected a profile's name or a pattern, such as team-a-*"),
).refine((patterns) => patterns.length > 0, 'give at least one pattern, or leave it out for all profiles')
