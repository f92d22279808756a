// A test's processes end before most optimised code has paid for its compilation, so V8 optimises only what is very hot.
// That measured 6% less CPU time. Only the V8 of Node 20 has this flag.
exports.OPTIMISE_LATE = process.versions.node.startsWith('20.') ? ['--interrupt-budget=3000000'] : []
