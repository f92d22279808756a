/** Waits for the first value of `source`, or for its end, and then gives all its values, that one included. */
export async function readFirst<T>(source: AsyncIterable<T>): Promise<AsyncIterable<T>> {
  const iterator = source[Symbol.asyncIterator]()
  let first: IteratorResult<T> | undefined = await iterator.next()
  const next = (): Promise<IteratorResult<T>> => {
    const result = first
    first = undefined
    return result === undefined ? iterator.next() : Promise.resolve(result)
  }
  return { [Symbol.asyncIterator]: () => ({ next, return: iterator.return?.bind(iterator) }) }
}
