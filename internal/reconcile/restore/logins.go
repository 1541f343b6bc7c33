package restore

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

var (
	// keystoneSetting is a name that only a login to OpenStack has: in an openrc, in Manila's keys, or in a clouds.yaml.
	keystoneSetting = regexp.MustCompile(`(?im)(^|[^a-z0-9])os[-_](auth_?url|password)\b|application[-_]?credential[-_]?secret|^(clouds|secure)\.ya?ml$`)
	// OAuth's settings have an auth URL too, but none of Keystone's scopes.
	authURLSetting = regexp.MustCompile(`(?i)auth[-_]?url`)
	scopeSetting   = regexp.MustCompile(`(?i)(domain|project)[-_]?(name|id)|tenant[-_]?name`)
)

// holdsLogin reports whether the Secret's keys or texts show a login to OpenStack in another form than a cloud.conf.
func holdsLogin(secret *corev1.Secret) bool {
	var text []byte
	for key, value := range secret.Data {
		text = append(append(text, "\n"+key+"\n"...), value...)
	}
	return keystoneSetting.Match(text) || authURLSetting.Match(text) && scopeSetting.Match(text)
}
