package clouds

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const applicationCredentialAdvice = "Create an application credential in the dashboard (Identity > Application Credentials) or with " +
	"`openstack application credential create NAME`, and log in with that."

type prompter = func(label string) (string, error)

// impliedType is the auth_type, or else the one that the other keys point to.
func (s settings) impliedType() string {
	switch {
	case s.has("auth_type"):
		return s["auth_type"]
	case s.has("password") && s.has("username", "user_id"):
		return "password"
	case s.has("application_credential_id", "application_credential_name"):
		return "v3applicationcredential"
	case s.has("token"):
		return "token"
	case s.has("username", "user_id"):
		return "password"
	}
	return ""
}

func (c *Cloud) setLogin(s settings, prompt prompter) error {
	switch authType := strings.ToLower(s.impliedType()); authType {
	case "password", "v3password", "v2password":
		return c.setPassword(s, prompt, true, false)
	case "v3totp":
		return c.setPassword(s, prompt, false, true)
	case "v3multifactor":
		methods := splitList(s["auth_methods"])
		if len(methods) == 0 || slices.ContainsFunc(methods, func(m string) bool { return m != "v3password" && m != "v3totp" }) {
			return problem.New("auth_methods must list v3password, v3totp or both").Next(applicationCredentialAdvice)
		}
		return c.setPassword(s, prompt, slices.Contains(methods, "v3password"), slices.Contains(methods, "v3totp"))
	case "v3applicationcredential":
		return c.setApplicationCredential(s, prompt)
	case "token", "v3token", "v2token":
		c.Method = MethodToken
		if err := c.setProject(s); err != nil {
			return err
		}
		return s.secret(&c.Token, "token", "Token for "+c.AuthURL, prompt)
	case "":
		return problem.New("it names no user, application credential or token").Next(applicationCredentialAdvice)
	default:
		advice := applicationCredentialAdvice
		closest := problem.Closest(authType, []string{"password", "v3password", "v3applicationcredential", "v3token"})
		if closest != "" && !strings.Contains(authType, "oidc") {
			advice = fmt.Sprintf("Did you mean %q? If not: %s", closest, advice)
		}
		return problem.New("auth_type %q is not supported, here or by the cloud controller manager", s["auth_type"]).Next("%s", advice)
	}
}

func (c *Cloud) setPassword(s settings, prompt prompter, password, passcode bool) error {
	c.Method = MethodPassword
	if err := c.setUser(s); err != nil {
		return err
	}
	if err := c.setProject(s); err != nil {
		return err
	}
	who := cmp.Or(s["username"], c.UserID) + " at " + c.AuthURL
	if password {
		if err := s.secret(&c.Password, "password", "Password for "+who, prompt); err != nil {
			return err
		}
	}
	if passcode {
		return s.secret(&c.Passcode, "passcode", "One-time passcode for "+who, prompt)
	}
	return nil
}

// setApplicationCredential takes no project: Keystone refuses a scope with such a login.
func (c *Cloud) setApplicationCredential(s settings, prompt prompter) error {
	c.Method = MethodApplicationCredential
	c.ApplicationCredentialID = s["application_credential_id"]
	if c.ApplicationCredentialID == "" {
		c.ApplicationCredentialName = s["application_credential_name"]
		if c.ApplicationCredentialName == "" {
			return problem.New("application_credential_id is missing").Next(applicationCredentialAdvice)
		}
		if err := c.setUser(s); err != nil {
			return fmt.Errorf("application_credential_name needs a user: %w", err)
		}
	}
	label := "Secret of application credential " + cmp.Or(c.ApplicationCredentialID, c.ApplicationCredentialName)
	return s.secret(&c.ApplicationCredentialSecret, "application_credential_secret", label, prompt)
}

func (c *Cloud) setUser(s settings) error {
	c.UserID = s["user_id"]
	if c.UserID != "" {
		return nil
	}
	c.Username = s["username"]
	if c.Username == "" {
		return problem.New("username is missing").Next(`Set username or user_id under "auth:", or OS_USERNAME.`)
	}
	c.UserDomainID, c.UserDomainName = s.domain("user_")
	return nil
}

func (c *Cloud) setProject(s settings) error {
	switch {
	case s.has("trust_id"):
		c.TrustID = s["trust_id"]
	case s.has("project_id"):
		c.ProjectID = s["project_id"]
	case s.has("project_name"):
		c.ProjectName = s["project_name"]
		c.ProjectDomainID, c.ProjectDomainName = s.domain("project_")
	case s.has("system_scope"):
		return problem.New("it logs in to the system, and a cluster needs a project").Next("Replace system_scope with project_id.")
	}
	return nil
}

// domain returns the ID or the name of the user's or the project's domain.
func (s settings) domain(prefix string) (id, name string) {
	for _, prefix := range []string{prefix, "", "default_"} {
		if id := s[prefix+"domain_id"]; id != "" {
			return id, ""
		}
		if name := s[prefix+"domain_name"]; name != "" {
			return "", name
		}
	}
	return cmp.Or(s["default_domain"], "default"), ""
}

func (s settings) secret(into *Secret, key, label string, prompt prompter) error {
	value := s[key]
	if value == "" && prompt != nil {
		var err error
		if value, err = prompt(label); err != nil {
			return fmt.Errorf("asking for the %s: %w", key, err)
		}
	}
	if value == "" {
		return problem.New("%s is missing", key).
			Next(`Set it under "auth:" in clouds.yaml or secure.yaml, set OS_%s, or type it when asked on a terminal.`, strings.ToUpper(key))
	}
	*into = Secret(value)
	return nil
}
