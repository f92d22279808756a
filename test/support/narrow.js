// Helpers that keep a test's use of the source type-checked where a cast to `Untyped` would switch the check off.
import { Refusal } from '#metegate/grants/refusal'

/**
 * Returns a result that the test needs for its set-up, and throws if it is a refusal.
 * @template T
 * @param {T} result
 */
export function accepted(result) {
  if (result instanceof Refusal) throw new Error(`refused with ${result.code}: ${result.detail}`)
  return /** @type {Exclude<T, Refusal>} */ (result)
}

/**
 * @template T
 * @typedef {T extends Function ? Function : { [Name in keyof T]?: SomeMembers<T[Name]> }} SomeMembers
 */

/**
 * Lets an object stand in for a `T` although it has only the members that the test needs. Their names are checked.
 * @template T
 * @param {SomeMembers<NoInfer<T>>} members
 */
export function partial(members) {
  return /** @type {T} */ (members)
}
