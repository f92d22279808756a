// What notices say, in the languages of most of the web. A phrase counts only on a page that is shaped like a notice.

/** A notice's first words. They count only at the start of a title or of a line, since any text may mention them. */
export const REFUSAL_HEADLINE = anyOf(
  '^\\W{0,5}(?:(?:error|http)\\W{0,3})?(?:\\d{3}\\W{1,3})?(?:',
  [
    'access (?:is )?(?:denied|blocked|restricted|forbidden|suspended)|forbidden|unauthori[sz]ed|permission denied',
    'blocked(?: access)?|banned|(?:request|page|site|website|url|ip) (?:blocked|rejected|denied|banned)|not acceptable',
    'too many requests|rate limit(?:ed| exceeded)|slow down|attention required|(?:ro)?bot (?:activity )?detected',
    'pardon our interruption|restricted access|unavailable for legal reasons',
  ],
  ')\\b',
)

/** The first words of a challenge. Like those of a refusal, they count only as a line of their own. */
export const CHALLENGE_HEADLINE = anyOf(
  '^\\W{0,5}(?:',
  [
    '(?:security|human|bot|robot|browser|captcha) (?:check(?:point)?|verification|challenge|validation)(?: required)?|captcha',
    'sicherheits(?:über)?prüfung|sicherheitsabfrage|(?:vérification|contrôle) de sécurité|verifica di sicurezza',
    '(?:verificación|comprobación) de seguridad|verificação de segurança|güvenlik (?:kontrolü|doğrulaması)',
    'проверка (?:безопасности|браузера)|セキュリティ(?:チェック|確認)|보안 (?:확인|검사)|验证码|驗證碼',
  ],
  ')',
)

/** A page whose whole text is this much is an error, although its status says otherwise. */
export const BARE_ERROR = anyOf(
  '^\\W{0,5}(?:\\d{3}\\W{1,3})?(?:',
  [
    '(?:\\w{1,10} ){0,2}error(?: code)?\\W{0,3}\\d{0,5}|an? (?:unexpected )?error (?:has )?occurred',
    '(?:sorry\\W{1,3}|oops\\W{1,3})?something went wrong|service (?:temporarily )?unavailable|bad (?:gateway|request)',
  ],
  ')\\W{0,3}$',
)

/** A statement that the reader is being kept out. */
export const REFUSAL = anyOf('', [
  // English
  "(?:you|your [\\w ]{2,24}|(?:this|the|that) (?:requested )?(?:web ?)?(?:site|page|url|request|resource|content|ip)[\\w/ ]{0,24}?)(?:'ve| ha(?:s|ve)| are|'re| is| was)(?: been)?(?: \\w{1,12}ly)? (?:blocked|banned|denied|rejected|restricted|rate.limited|blacklisted|flagged)",
  'access (?:to|from) [^.]{1,60} (?:denied|blocked|restricted|limited|suspended)|has been blocked (?:by|due|because|for)',
  '(?:you (?:don.t|do not) have|you are not) (?:permission|access|allowed|authori[sz]ed)|access restricted by',
  '(?:unusual|suspicious|abnormal|automated|excessive) (?:\\w+ )?(?:traffic|activity|requests|access|queries|behaviou?r)',
  '(?:sent|made|making|received) too many requests|not (?:available|accessible) (?:in|from) your (?:country|region|location)',
  '(?:site|page|url) (?:is not accessible|blocked)|(?:think|suspect|looks like) (?:that )?you(?: are|.re| were| might be) a (?:ro)?bot',
  'you(?: have|.ve) (?:exceeded|reached|hit) (?:the|our|your|a) [\\w ]{0,20}(?:rate|request) limit|blocked (?:your|this) (?:request|ip|access)',
  // German, Dutch and the Nordic languages
  'zugriff [^.]{0,40}(?:verweigert|gesperrt|blockiert|eingeschränkt)',
  '\\b(?:sie|du|ip|zugang|anfrage|\\w{0,8}seite|website)\\b[^.]{0,40} (?:gesperrt|blockiert)',
  'zu viele anfragen|ungewöhnliche[nr]? (?:aktivität|datenverkehr)|toegang [^.]{0,30}(?:geweigerd|geblokkeerd)|is geblokkeerd',
  'åtkomst nekad|har blockerats|adgang nægtet|ingen tilgang|pääsy (?:estetty|evätty)',
  // French, Spanish, Portuguese, Italian and Romanian
  'acc[èe]ss?o? [^.]{0,40}(?:refusé|bloqué|interdit|restreint|denegado|negado|negato|bloqueado|bloccato|restringido|restrito)',
  'été bloqué|(?:sido|foi|fue) bloquead|(?:página|sitio|site) está bloquead|stat[oa] bloccat|acces (?:interzis|refuzat)|trop de requêtes|demasiadas solicitudes',
  'activité (?:suspecte|inhabituelle)|(?:actividad|tráfico) (?:sospechos|inusual)|(?:atividade|tráfego) (?:suspeit|incomum)',
  // The Slavic languages, Hungarian, Greek and Turkish
  'доступ[^.]{0,50}(?:запрещ|огранич|закрыт|заблок|заборон|обмеж)|заблокирован|заблоковано|слишком много запросов|подозрительн\\S+ (?:активност|трафик)',
  'odmowa dostępu|dostęp [^.]{0,30}(?:zablokowan|zabronion)|został[ao]? zablokowan|přístup [^.]{0,20}(?:odepřen|zakázán|zablokován)',
  'hozzáférés megtagadva|πρόσβαση [^.]{0,20}(?:απαγορ|αποκλ)|erişim\\S* [^.]{0,30}(?:engel|reddedil)',
  // Asia and the Middle East
  '访问(?:被拒绝|受限|被禁止|过于频繁|异常)|(?:拒绝|禁止)访问|(?:请求|操作)(?:过于|太)频繁|异常(?:流量|请求|访问)|已被(?:封禁|拦截|屏蔽)|存取遭拒|拒絕存取',
  'アクセス(?:が|を|は)[^。]{0,12}(?:拒否|制限|ブロック|遮断)|(?:접근|접속|액세스)[^.]{0,12}(?:거부|차단|제한)|차단 안내',
  'akses [^.]{0,40}(?:ditolak|di ?blokir|dibatasi)|tidak dapat diakses|truy cập [^.]{0,20}bị (?:từ chối|chặn)',
  'ถูก(?:ระงับ|ปิดกั้น|ปฏิเสธ)|ระงับการเผยแพร่|محجوب|تم (?:حجب|حظر|رفض الوصول)|دسترسی[^.]{0,30}(?:مسدود|امکان.پذیر نمی)|הגישה נדחתה',
])

/** A demand that the reader prove to be a person. */
export const HUMAN_CHECK = anyOf('', [
  '(?:verify|confirm|prove|check|show|make sure|ensure)[\\w ]{0,12} you(?: are|.re) (?:a |not a )?(?:real )?(?:human|person|(?:ro)?bot)',
  'prove your humanity|are you (?:a )?(?:human|robot)|i.m not a robot|(?:slide|click|press|drag) (?:\\w+ ){0,3}to verify',
  '(?:complete|solve|pass) (?:the|this|a) (?:\\w+ )?(?:captcha|puzzle|challenge|security check)|captcha (?:is )?required',
  '(?:enter|type) the (?:characters|letters|text) (?:you see|shown|in the|below|above)',
  '(?:checking|verifying) (?:that )?(?:your (?:browser|connection|device)|you(?: are|.re) (?:a )?(?:human|not a))|press (?:&|and) hold',
  '(?:anti.?bot|captcha|human) (?:check|verification|validation) (?:has |is )?(?:failed|required|needed)',
  'usu[áa]rio humano|vérification de votre navigateur|verificando (?:seu|su|tu) navegador|проверя\\S{1,4} (?:ваш )?браузер',
  'kein (?:ro)?bot(?:er)?|ein mensch sind|geen robot|pas un robot|êtes (?:bien )?(?:un )?humain',
  'n(?:o|ão) (?:eres|es|soy|é|sou) (?:un|um) rob[oô]|(?:eres|es|é) (?:un |um )?humano|non (?:sei|essere|sono) un robot',
  'не робот|вы робот|вы человек|nie jeste(?:ś|m) robotem|nejste robot|robot (?:olmadığ|değil)',
  '人机(?:身份)?验证|安全验证|(?:完成|拖动|滑动)[^。]{0,10}(?:验证|滑块)|请输入验证码|ロボットでは(?:ない|ありません)|로봇이 아닙|bukan robot',
  '是真人|不是机器人|環境異常|环境异常|人間であること|사람인지|không phải (?:là )?(?:người máy|robot)|لست روبوت|אינך רובוט',
])

export const LOGIN_DEMAND = anyOf('', [
  '(?:log ?in|sign ?in|sign ?up|logged in|signed in)(?: or [\\w ]{3,20})? (?:first )?to (?:view|see|read|continue|access|watch|unlock)',
  '(?:must|need to|have to) (?:be )?(?:log(?:ged)? ?in|sign(?:ed)? ?in)|(?:log ?in|sign.?in|authentication) (?:is )?required',
  'melden? (?:sie sich|dich) an, um|anmeldung erforderlich|connectez-vous pour|inici[ae] sesión para|faça login para',
  'accedi per (?:continuare|vedere)|войдите,? чтобы|требуется авторизация|请先?登录后?|登录后(?:查看|继续)|ログインが必要|로그인이 필요',
  'only (?:available|visible) (?:to|for) (?:registered|logged.in|signed.in) (?:users|members)|zaloguj się,? aby|için (?:lütfen )?giriş yap',
])

export const BROWSER_DEMAND = anyOf('', [
  '(?:unsupported|outdated|incompatible) (?:web )?browser|browser (?:is |you.re using is )?(?:not|no longer|isn.t) (?:supported|compatible)',
  'browser is (?:out of date|outdated|too old|unsupported)|(?:update|upgrade) your browser|switch to a supported browser',
  'browser (?:that )?we (?:don.t|do not|no longer) support|browser wordt niet ondersteund',
  'browser (?:wird nicht (?:mehr )?unterstützt|ist veraltet)|navigateur (?:n.est (?:pas|plus)|non) (?:pris en charge|compatible|supporté)',
  'navegador (?:no (?:es )?|não (?:é )?)(?:compat|so?u?portado)|браузер (?:устарел|не поддерживается)|浏览器(?:版本过低|不受?支持)',
])

/** A demand for JavaScript, or a sign that the page waits for it. */
export const SCRIPT_DEMAND = anyOf('', [
  '(?:enable|turn on|activate|requires?|needs?|without|activer|activez|activa|habilit\\w+|ativ\\w+|abilita|включите|启用|开启) ?(?:\\w+ )?javascript',
  'javascript (?:is |must be |ist |est )?(?:disabled|required|not (?:enabled|available)|enabled|aktivieren|deaktiviert|désactivé)|javascriptを有効',
])

/** The whole text of a page that waits for its scripts. */
export const LOADING = anyOf(
  '^(?:(?:',
  [
    'loading|please wait|wird geladen|chargement|cargando|carregando|caricamento|загрузка|(?:正在)?加载中?|読み込み中|로딩 ?중',
  ],
  ')[.,…! ]{0,4}){1,3}$',
)

function anyOf(before: string, alternatives: string[], after = ''): RegExp {
  return new RegExp(before + alternatives.join('|') + after, 'i')
}
