// Tells the cookies of CDNs and load balancers, which say nothing about a person, from all others.
import { type HeaderList, headerLines } from '../../../http/headers.js'

/**
 * Cookies that only pick a backend or score a client as a bot. One that proves a login or a solved challenge, such as
 * `cf_clearance`, `aws-waf-token` or `datadome`, must never be listed.
 */
const INFRASTRUCTURE_COOKIES = {
  Cloudflare: '__cf_bm|__cflb|__cfruid|__cfseq|__cfduid|_cfuvid',
  Akamai: 'ak_bmsc|bm_(sz|sv|mi)|_abck|AKA_A2|aka(alb|cd)_[\\w.~-]+',
  AWS: 'AWS(ALB(TG)?|ELB)(CORS)?',
  Azure: 'ARRAffinity(SameSite)?|(ApplicationGatewayAffinity|ASLBSA)(CORS)?',
  'Google Cloud': 'GCI?LB',
  Imperva: '(incap_ses|visid_incap|nlbi)_[\\d_]+',
  F5: 'BIGipServer[\\w.~-]+|TS01[\\da-f]{6}',
  'HAProxy, Apache and ingress-nginx': 'SERVERID|ROUTEID|INGRESSCOOKIE',
}
const INFRASTRUCTURE_PAIR = new RegExp(`^\\s*(${Object.values(INFRASTRUCTURE_COOKIES).join('|')})=`)

/** Whether a `Cookie` value holds nothing else. Some servers also split it at commas and spaces, so this does too. */
export function isInfrastructureOnly(cookie: string): boolean {
  return cookie.split(/[;,\s]+/).every((pair) => pair === '' || INFRASTRUCTURE_PAIR.test(pair))
}

export function setsOnlyInfrastructureCookies(headers: HeaderList): boolean {
  return headerLines(headers, 'set-cookie').every((line) => INFRASTRUCTURE_PAIR.test(line))
}
