// A test file that imports this module also runs under `npm run test:load`, which sets the variable.

/** Whether load tests run at their full size. A test that has no quick form is declared only if this is true. */
export const FULL_LOAD = process.env.METEGATE_TEST_LOAD === 'full'
