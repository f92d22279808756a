import { duration, section, text } from '../values.js'

export const ledger = section({
  archive_after: duration
    .refine((ms) => ms >= 1000, 'entries stay for at least 1s; leave it out to keep them all')
    .optional(),
  archive_to: text.optional(),
})
